<!-- A 0.6 kg quadrotor in an X, inside a round guard. Diagonal rotors spin the same way. -->
<mujoco model="quadrotor">
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <site type="cylinder" size="0.05 0.003" rgba="0.15 0.15 0.18 1"/>
    <general ctrlrange="0 3" dyntype="filterexact" dynprm="0.02"/>
  </default>
  <worldbody>
    <body name="frame" pos="0 0 1.2">
      <freejoint/>
      <inertial pos="0 0 0" mass="0.6" diaginertia="0.004 0.004 0.007"/>
      <geom name="guard" size="0.16" rgba="0.6 0.75 0.95 0.25"/>
      <geom name="hull" type="box" size="0.06 0.04 0.015" contype="0" conaffinity="0" rgba="0.25 0.45 0.8 1"/>
      <site name="front_left" pos="0.075 0.075 0.02"/>
      <site name="front_right" pos="0.075 -0.075 0.02"/>
      <site name="rear_left" pos="-0.075 0.075 0.02"/>
      <site name="rear_right" pos="-0.075 -0.075 0.02"/>
    </body>
  </worldbody>
  <actuator>
    <general name="front_left" site="front_left" gear="0 0 1 0 0 0.02"/>
    <general name="front_right" site="front_right" gear="0 0 1 0 0 -0.02"/>
    <general name="rear_left" site="rear_left" gear="0 0 1 0 0 -0.02"/>
    <general name="rear_right" site="rear_right" gear="0 0 1 0 0 0.02"/>
  </actuator>
</mujoco>
