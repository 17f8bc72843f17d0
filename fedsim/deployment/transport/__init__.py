"""The way between the two sides: TLS, signed requests and Flower's SuperLink."""
