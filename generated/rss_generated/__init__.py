"""The compiler's output for the shipped manifests. `rss compile` writes the modules here."""
