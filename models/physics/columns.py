"""The columns of MLPF's input and output.

They are slices, so `elements[..., PT]` keeps its last axis and has the shape [events, elements, 1].
"""

# An element's first columns, which are the same for every detector.
ELEMENT_TYPE = slice(0, 1)
PT = slice(1, 2)
ETA = slice(2, 3)
SIN_PHI = slice(3, 4)
COS_PHI = slice(4, 5)
SIN_COS_PHI = slice(3, 5)
ENERGY = slice(5, 6)
AFTER_ELEMENT_TYPE = slice(1, None)

# Values of ELEMENT_TYPE. Every higher value is some kind of calorimeter deposit.
PADDING = 0
TRACK = 1

# The helix of a CLIC track: its slope along the beam, and its signed curvature in 1/mm.
CLIC_TAN_LAMBDA = slice(11, 12)
CLIC_OMEGA = slice(13, 14)

# The angle phi at which a CMS element meets each calorimeter.
CMS_PHI_ECAL = slice(11, 12)
CMS_PHI_HCAL = slice(13, 14)

# The output's columns. They are counted from the end, because the number of classes depends on the detector.
OUTPUT_CLASS_LOGITS = slice(None, -8)
OUTPUT_CHARGE_LOGITS = slice(-8, -5)  # for the charges -1, 0 and +1
OUTPUT_MOMENTUM = slice(-5, None)  # pt, eta, sin phi, cos phi and energy
