<!-- A 20 kg rover on a rail that climbs to the left, with drag. -->
<mujoco model="rover">
  <worldbody>
    <body name="rover" pos="0 0 1" euler="0 6 0">
      <joint name="rail" type="slide" axis="1 0 0" damping="4"/>
      <geom type="box" size="0.3 0.2 0.1" mass="20" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
</mujoco>
