<!-- A 2 kg trolley with a 0.5 kg load on a 0.6 m rod. -->
<mujoco model="crane">
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <body name="trolley" pos="0 0 2">
      <joint name="rail" type="slide" axis="1 0 0" damping="0.5"/>
      <geom type="box" size="0.1 0.05 0.05" mass="2"/>
      <body name="load">
        <joint name="swing" axis="0 1 0" damping="0.02"/>
        <geom type="sphere" pos="0 0 -0.6" size="0.05" mass="0.5"/>
      </body>
    </body>
  </worldbody>
</mujoco>
