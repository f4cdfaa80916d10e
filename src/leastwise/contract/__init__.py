"""What every model provides, and all that inference, checks and presentation may ask of one."""
