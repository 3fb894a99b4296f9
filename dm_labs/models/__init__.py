"""The labs' networks, assembled from the lessons' classes."""
