"""What bursting would have cost, and how long jobs would have waited, from a site's own history."""
