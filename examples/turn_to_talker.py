#!/usr/bin/env python3
"""Turns the robot toward the active speaker, and ignores music. The array's x axis must point forward."""

from contextlib import suppress

import rclpy
from geometry_msgs.msg import Twist
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node

from bnp_audition.msg import SourceDirectionArray

PROPORTIONAL_GAIN = 1.5  # 1/s
MAX_YAW_RATE = 1.0  # rad/s
AZIMUTH_TOLERANCE = 0.1  # rad
MIN_SPEECH_PROBABILITY = 0.7
WATCHDOG_TIMEOUT_S = 0.5  # the robot stops if no message arrives on `sources` for this long


class TurnToSpeakerNode(Node):
    """A proportional controller from the azimuth on `sources` to the yaw rate on `cmd_vel`."""

    def __init__(self) -> None:
        super().__init__("turn_to_talker")
        self.target_id = 0
        self.velocity_publisher = self.create_publisher(Twist, "cmd_vel", 1)
        self.create_subscription(SourceDirectionArray, "sources", self.on_sources, 10)
        self.watchdog = self.create_timer(WATCHDOG_TIMEOUT_S, lambda: self.velocity_publisher.publish(Twist()))

    def on_sources(self, message: SourceDirectionArray) -> None:
        self.watchdog.reset()
        speakers = [
            source for source in message.sources if source.active and source.speech_probability > MIN_SPEECH_PROBABILITY
        ]
        command = Twist()
        if speakers:
            # Keep the current target while it is active, and otherwise select the loudest speaker.
            target = max(speakers, key=lambda source: (source.id == self.target_id, source.level_db))
            self.target_id = target.id
            if abs(target.azimuth) > AZIMUTH_TOLERANCE:
                command.angular.z = max(-MAX_YAW_RATE, min(PROPORTIONAL_GAIN * target.azimuth, MAX_YAW_RATE))
        self.velocity_publisher.publish(command)


if __name__ == "__main__":
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(TurnToSpeakerNode())
