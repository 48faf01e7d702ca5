"""Real clusters under a seeded schedule of faults, held to the five promises."""
