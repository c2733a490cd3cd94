"""Recording a corpus through a handset, by playback or live."""
