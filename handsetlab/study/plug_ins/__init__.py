"""Users' own recognisers of speakers or of words."""
