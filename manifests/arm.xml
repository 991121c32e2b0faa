<!-- A three-joint arm on a pedestal, holding a parcel. Its motors carry its weight. -->
<mujoco model="arm">
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <geom type="capsule" contype="1" conaffinity="0" rgba="0.72 0.74 0.78 1"/>
    <joint axis="0 1 0" armature="0.1" damping="0.2"/>
  </default>
  <worldbody>
    <body name="pedestal">
      <geom name="pedestal" type="cylinder" size="0.08 0.3" pos="0 0 0.3" rgba="0.25 0.26 0.3 1"/>
      <body name="turret" pos="0 0 0.65" gravcomp="1">
        <joint name="swivel" axis="0 0 1" range="-2.6 2.6"/>
        <geom name="turret" type="sphere" size="0.06" mass="1"/>
        <body name="upper_arm" gravcomp="1">
          <joint name="shoulder" range="-2 0.6"/>
          <geom name="upper_arm" size="0.04" fromto="0 0 0 0.4 0 0" mass="1.5"/>
          <body name="forearm" pos="0.4 0 0" gravcomp="1">
            <joint name="elbow" range="0.2 2.6"/>
            <geom name="forearm" size="0.03" fromto="0 0 0 0.35 0 0" mass="0.8"/>
            <geom name="parcel" type="sphere" size="0.05" pos="0.4 0 0" mass="0.3" rgba="0.8 0.55 0.2 1"/>
            <site name="parcel" pos="0.4 0 0" group="4"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <keyframe>
    <key name="home" qpos="-1.3 -1.0 1.9"/>
  </keyframe>
</mujoco>
