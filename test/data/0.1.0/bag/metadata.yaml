rosbag2_bagfile_information:
  compression_format: ''
  compression_mode: ''
  custom_data: null
  duration:
    nanoseconds: 96125000
  files:
  - duration:
      nanoseconds: 96125000
    message_count: 6
    path: bag.mcap
    starting_time:
      nanoseconds_since_epoch: 1700000000032000000
  message_count: 6
  relative_file_paths:
  - bag.mcap
  ros_distro: rosbags
  starting_time:
    nanoseconds_since_epoch: 1700000000032000000
  storage_identifier: mcap
  topics_with_message_count:
  - message_count: 4
    topic_metadata:
      name: /audio
      offered_qos_profiles: ''
      serialization_format: cdr
      type: bnp_audition/msg/AudioFrame
      type_description_hash: 
        RIHS01_bcc2aa1468f894d8f7385406b3c6ab5cf1daacd00bf661808ed8512a36cd2bb1
  - message_count: 1
    topic_metadata:
      name: /sources
      offered_qos_profiles: ''
      serialization_format: cdr
      type: bnp_audition/msg/SourceDirectionArray
      type_description_hash: 
        RIHS01_589f52b0a56c06064f3e8e7ffa052fd6c3e58cd52e9226af547d1108be8b39c2
  - message_count: 1
    topic_metadata:
      name: /separated
      offered_qos_profiles: ''
      serialization_format: cdr
      type: bnp_audition/msg/SourceAudio
      type_description_hash: 
        RIHS01_039228aa3dd102b97559c7227cb28c5f2b55b30ae561b65a2a7f4f6bbb05c8a3
  version: 8
