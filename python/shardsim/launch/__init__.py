"""What only a user's own script needs: its imports, and its isolation."""
