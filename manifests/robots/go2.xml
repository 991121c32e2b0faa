<!-- A Unitree Go2 in primitive shapes. The masses, inertias, lengths and limits are from
     Unitree's published description of the robot. Its links don't collide with each other. -->
<mujoco model="go2">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast" iterations="10" ls_iterations="20"/>
  <default>
    <geom contype="1" conaffinity="0" rgba="0.72 0.74 0.78 1"/>
    <site size="0.005" group="4"/>
    <joint axis="0 1 0" armature="0.01"/>
    <position kp="20" kv="1" forcerange="-23.7 23.7"/>
    <default class="hip"><joint axis="1 0 0" range="-1.047 1.047"/></default>
    <default class="front_thigh"><joint range="-1.571 3.491"/></default>
    <default class="rear_thigh"><joint range="-0.524 4.538"/></default>
    <default class="thigh"><geom type="capsule" size="0.017" fromto="0 0 0 0 0 -0.213"/></default>
    <default class="calf">
      <joint range="-2.723 -0.838" armature="0.02"/>
      <position kp="40" kv="2" forcerange="-45.4 45.4"/>
      <!-- It stops short of the foot, so that a foot on the ground is not a calf on the ground. -->
      <geom type="capsule" size="0.012" fromto="0 0 0 0 0 -0.16" rgba="0.25 0.26 0.3 1"/>
    </default>
    <default class="foot">
      <geom size="0.022" pos="0 0 -0.213" priority="1" friction="0.8" rgba="0.1 0.1 0.1 1"/>
    </default>
  </default>
  <worldbody>
    <body name="base" pos="0 0 0.32">
      <freejoint name="root"/>
      <inertial pos="0.0211 0 -0.0054" mass="6.921" diaginertia="0.02448 0.09808 0.107"/>
      <geom name="trunk" type="box" size="0.188 0.047 0.057"/>
      <geom name="head" size="0.05" pos="0.29 0 0"/>
      <site name="head" pos="0.29 0 0"/>
      <site name="corner_FL_low" pos="0.188 0.047 -0.057"/>
      <site name="corner_FR_low" pos="0.188 -0.047 -0.057"/>
      <site name="corner_RL_low" pos="-0.188 0.047 -0.057"/>
      <site name="corner_RR_low" pos="-0.188 -0.047 -0.057"/>
      <site name="corner_FL_high" pos="0.188 0.047 0.057"/>
      <site name="corner_FR_high" pos="0.188 -0.047 0.057"/>
      <site name="corner_RL_high" pos="-0.188 0.047 0.057"/>
      <site name="corner_RR_high" pos="-0.188 -0.047 0.057"/>
      <body name="FL_hip" pos="0.1934 0.0465 0">
        <inertial pos="-0.0054 0.0019 -0.0001" mass="0.678" diaginertia="0.00048 0.00088 0.0006"/>
        <joint name="FL_hip_joint" class="hip"/>
        <geom name="FL_hip" size="0.046" pos="0 0.08 0"/>
        <body name="FL_thigh" pos="0 0.0955 0">
          <inertial pos="-0.0037 -0.0223 -0.0327" mass="1.152" diaginertia="0.00584 0.0058 0.00103"/>
          <joint name="FL_thigh_joint" class="front_thigh"/>
          <geom name="FL_thigh" class="thigh"/>
          <body name="FL_calf" pos="0 0 -0.213">
            <inertial pos="0.0063 -0.0006 -0.1414" mass="0.241" diaginertia="0.00146 0.00149 0.00005"/>
            <joint name="FL_calf_joint" class="calf"/>
            <geom name="FL_calf" class="calf"/>
            <geom name="FL_foot" class="foot"/>
            <site name="FL_foot" pos="0 0 -0.213"/>
          </body>
        </body>
      </body>
      <body name="FR_hip" pos="0.1934 -0.0465 0">
        <inertial pos="-0.0054 -0.0019 -0.0001" mass="0.678" diaginertia="0.00048 0.00088 0.0006"/>
        <joint name="FR_hip_joint" class="hip"/>
        <geom name="FR_hip" size="0.046" pos="0 -0.08 0"/>
        <body name="FR_thigh" pos="0 -0.0955 0">
          <inertial pos="-0.0037 0.0223 -0.0327" mass="1.152" diaginertia="0.00584 0.0058 0.00103"/>
          <joint name="FR_thigh_joint" class="front_thigh"/>
          <geom name="FR_thigh" class="thigh"/>
          <body name="FR_calf" pos="0 0 -0.213">
            <inertial pos="0.0063 0.0006 -0.1414" mass="0.241" diaginertia="0.00146 0.00149 0.00005"/>
            <joint name="FR_calf_joint" class="calf"/>
            <geom name="FR_calf" class="calf"/>
            <geom name="FR_foot" class="foot"/>
            <site name="FR_foot" pos="0 0 -0.213"/>
          </body>
        </body>
      </body>
      <body name="RL_hip" pos="-0.1934 0.0465 0">
        <inertial pos="0.0054 0.0019 -0.0001" mass="0.678" diaginertia="0.00048 0.00088 0.0006"/>
        <joint name="RL_hip_joint" class="hip"/>
        <geom name="RL_hip" size="0.046" pos="0 0.08 0"/>
        <body name="RL_thigh" pos="0 0.0955 0">
          <inertial pos="-0.0037 -0.0223 -0.0327" mass="1.152" diaginertia="0.00584 0.0058 0.00103"/>
          <joint name="RL_thigh_joint" class="rear_thigh"/>
          <geom name="RL_thigh" class="thigh"/>
          <body name="RL_calf" pos="0 0 -0.213">
            <inertial pos="0.0063 -0.0006 -0.1414" mass="0.241" diaginertia="0.00146 0.00149 0.00005"/>
            <joint name="RL_calf_joint" class="calf"/>
            <geom name="RL_calf" class="calf"/>
            <geom name="RL_foot" class="foot"/>
            <site name="RL_foot" pos="0 0 -0.213"/>
          </body>
        </body>
      </body>
      <body name="RR_hip" pos="-0.1934 -0.0465 0">
        <inertial pos="0.0054 -0.0019 -0.0001" mass="0.678" diaginertia="0.00048 0.00088 0.0006"/>
        <joint name="RR_hip_joint" class="hip"/>
        <geom name="RR_hip" size="0.046" pos="0 -0.08 0"/>
        <body name="RR_thigh" pos="0 -0.0955 0">
          <inertial pos="-0.0037 0.0223 -0.0327" mass="1.152" diaginertia="0.00584 0.0058 0.00103"/>
          <joint name="RR_thigh_joint" class="rear_thigh"/>
          <geom name="RR_thigh" class="thigh"/>
          <body name="RR_calf" pos="0 0 -0.213">
            <inertial pos="0.0063 0.0006 -0.1414" mass="0.241" diaginertia="0.00146 0.00149 0.00005"/>
            <joint name="RR_calf_joint" class="calf"/>
            <geom name="RR_calf" class="calf"/>
            <geom name="RR_foot" class="foot"/>
            <site name="RR_foot" pos="0 0 -0.213"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="FL_hip" joint="FL_hip_joint"/>
    <position name="FL_thigh" joint="FL_thigh_joint"/>
    <position name="FL_calf" joint="FL_calf_joint" class="calf"/>
    <position name="FR_hip" joint="FR_hip_joint"/>
    <position name="FR_thigh" joint="FR_thigh_joint"/>
    <position name="FR_calf" joint="FR_calf_joint" class="calf"/>
    <position name="RL_hip" joint="RL_hip_joint"/>
    <position name="RL_thigh" joint="RL_thigh_joint"/>
    <position name="RL_calf" joint="RL_calf_joint" class="calf"/>
    <position name="RR_hip" joint="RR_hip_joint"/>
    <position name="RR_thigh" joint="RR_thigh_joint"/>
    <position name="RR_calf" joint="RR_calf_joint" class="calf"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 0.32 1 0 0 0 -0.1 0.9 -1.8 0.1 0.9 -1.8 -0.1 0.9 -1.8 0.1 0.9 -1.8"/>
  </keyframe>
</mujoco>
