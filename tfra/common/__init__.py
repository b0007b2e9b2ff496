"""What every part uses: messages, limits, specs and the machine's size."""
