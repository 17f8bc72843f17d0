"""What a hospital does about earlier periods. See `base.Memory`."""
