<!-- A puck that pushes itself along its own x axis and turns on the spot. -->
<mujoco model="point">
  <option timestep="0.02" integrator="implicitfast"/>
  <worldbody>
    <body name="puck" pos="0 0 0.101">
      <joint name="x" type="slide" axis="1 0 0" damping="1.5"/>
      <joint name="y" type="slide" axis="0 1 0" damping="1.5"/>
      <joint name="heading" axis="0 0 1" damping="0.02"/>
      <geom name="puck" size="0.1" mass="1" rgba="0.25 0.45 0.8 1"/>
      <site name="nose" type="box" size="0.05 0.02 0.02" pos="0.1 0 0" rgba="0.9 0.9 0.9 1"/>
      <site name="centre" group="4"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="push" site="centre" gear="2 0 0 0 0 0" ctrlrange="-1 1"/>
    <velocity name="turn" joint="heading" kv="0.2" ctrlrange="-3.5 3.5"/>
  </actuator>
</mujoco>
