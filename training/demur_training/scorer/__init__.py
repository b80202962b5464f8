"""Everything fitted after the network: prototypes, calibration and the U-Scorer."""
