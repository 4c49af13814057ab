"""Simulated events: Pythia 8 collisions, seen through a parametric detector that resembles CLIC's.

It is a fast simulation, in which no particle is followed through matter. Energies are in GeV and lengths in mm. A seed
must always give the same events, so the order of the random draws must not change.

    collisions.py -> tracker.py, showers.py, clusters.py -> truth.py, rule_based.py -> generate.py -> data_set.py
"""
