"""What runs in the pods: prepare, the stage driver and the stages."""
