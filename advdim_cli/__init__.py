"""How vulnerable is a classifier when an attacker can touch only d of its n input dimensions?"""

__version__ = "0.3.0"
