from rss_compiler.cli.main import main

raise SystemExit(main())
