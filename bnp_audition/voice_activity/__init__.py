"""Speech classification and utterance segmentation."""
