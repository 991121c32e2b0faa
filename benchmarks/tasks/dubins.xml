<!-- Stiff velocity servos make it kinematic: 1 m/s ahead, nothing sideways, and the turn that is asked for. -->
<mujoco model="dubins">
  <option timestep="0.025" integrator="implicitfast"/>
  <worldbody>
    <body name="car" pos="0 0 0.1">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="y" type="slide" axis="0 1 0"/>
      <joint name="heading" axis="0 0 1"/>
      <geom size="0.05" mass="1" contype="0" conaffinity="0"/>
      <site name="centre"/>
    </body>
  </worldbody>
  <actuator>
    <velocity name="turn" joint="heading" kv="100"/>
    <general name="ahead" site="centre" gear="1 0 0 0 0 0" biastype="affine" biasprm="1e4 0 -1e4"/>
    <general name="sideways" site="centre" gear="0 1 0 0 0 0" biastype="affine" biasprm="0 0 -1e4"/>
  </actuator>
</mujoco>
