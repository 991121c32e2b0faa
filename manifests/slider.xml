<!-- A Go2's footprint that follows velocity commands with the walker's lag, and has no legs to simulate. -->
<mujoco model="slider">
  <option timestep="0.05" integrator="implicitfast"/>
  <worldbody>
    <body name="base" pos="0 0 0.29">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="y" type="slide" axis="0 1 0"/>
      <joint name="heading" axis="0 0 1"/>
      <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
      <geom name="footprint" type="capsule" size="0.2" fromto="-0.2 0 0 0.16 0 0"/>
      <site name="centre"/>
    </body>
  </worldbody>
  <actuator>
    <velocity name="forward" site="centre" gear="1 0 0 0 0 0" kv="4" ctrlrange="-0.6 0.95"/>
    <velocity name="left" site="centre" gear="0 1 0 0 0 0" kv="4" ctrlrange="-0.45 0.45"/>
    <velocity name="turn" joint="heading" kv="6"/>
  </actuator>
</mujoco>
