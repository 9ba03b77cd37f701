# What is specific to an operating system.
