"""Published measurements of nine cell-cycle genes. A nan is a value that was not measured."""

from math import nan

GENES = ("CLN3", "CLN2", "CLB5", "CLB2", "SWI4", "NDD1", "SWI5", "HCM1", "YOX1")

# fmt: off
# Spellman et al. (1998): log2 ratios of mRNA, by minutes since the release from alpha factor.
ALPHA_FACTOR = {
    #      CLN3   CLN2   CLB5   CLB2   SWI4   NDD1   SWI5   HCM1   YOX1
    0:   ( 1.04, -1.41, -0.98, -2.36, -1.21, -0.83, -1.29, -1.18, -1.72),
    7:   ( 0.19, -0.69, -0.38,   nan, -0.26, -0.46, -0.70, -0.20, -0.66),
    14:  ( 0.47,  1.39,  0.92, -1.96,  1.36, -0.43, -0.33,  0.57,  1.73),
    21:  (-1.03,  1.98,  0.97, -2.29,  1.37,   nan, -0.88,  0.69,  1.29),
    28:  (-0.63,  0.74,  0.26, -1.36,  0.54,  0.20, -0.19,  0.21,  0.51),
    35:  (-0.68,  0.21, -0.09,  0.40,  0.18,  0.20,  0.05,  0.10,  0.28),
    42:  ( 0.10, -0.36, -0.18,  1.09, -0.85,  0.40,  0.02, -0.66,  0.23),
    49:  (-0.02, -1.32, -0.40,  1.54, -0.82,  0.25,  0.68, -0.44, -0.55),
    56:  ( 0.53, -1.50, -0.35,  1.50, -0.75, -0.16,  0.75, -0.40, -0.97),
    63:  ( 0.68, -1.07, -0.33,  0.92,  0.07, -0.14,  0.64, -0.57, -0.48),
    70:  ( 0.51,  0.35,  0.70,  0.05,  0.89, -0.46,  0.42,  0.21,  0.57),
    77:  (-0.20,  1.57,  0.61, -0.23,  0.78,  0.09, -0.07,  0.81,  0.88),
    84:  (-0.34,  1.10,  0.31, -0.42,  0.37,  0.12, -0.79,  0.69,  0.50),
    91:  (-0.59,  0.56, -0.23, -0.29, -0.19,  0.20,   nan,  0.41, -0.01),
    98:  (-0.31,  0.18,  0.10,  0.12, -0.11,  0.15, -0.19,  0.13,  0.11),
    105: (-0.25, -0.32, -0.20,  0.73, -0.54,  0.15,  0.73,  0.31, -0.33),
    112: ( 0.11, -0.38, -0.21,  1.35, -0.34,  0.23,  0.64, -0.36, -0.44),
    119: ( 0.44, -1.04, -0.50,  1.20, -0.47,  0.48,  0.51, -0.34, -0.94),
}

# Molecules per cell: Holstege et al. (1998) by microarray, and Velculescu et al. (1997) by SAGE.
MRNA = {
    #                  CLN3  CLN2  CLB5  CLB2  SWI4  NDD1  SWI5  HCM1  YOX1
    "Holstege1998":   ( 1.1,  1.2,  0.9,  1.1,  0.4,  0.4,  0.8,  0.7,  0.8),
    "Velculescu1997": (   1,  nan,    2,  nan,    1,  nan,    1,  nan,  nan),
}

# Molecules per cell: Ghaemmaghami et al. (2003) by western blot, and Lu et al. (2007) by mass spectrometry.
PROTEIN = {
    #                    CLN3  CLN2  CLB5  CLB2  SWI4  NDD1  SWI5  HCM1  YOX1
    "Ghaemmaghami2003": ( nan, 1268,  521,  339,  589,  799,  688,  358,  861),
    "Lu2007":           ( nan, 2332,  nan,  599,  nan,  nan,  nan,  nan,  nan),
}

# Of mRNA, in minutes: Holstege et al. (1998), Neymotin et al. (2014) and Presnyak et al. (2015).
HALF_LIVES = {
    #                  CLN3    CLN2    CLB5    CLB2    SWI4    NDD1    SWI5    HCM1    YOX1
    "Holstege1998": (    16,     10,      9,     13,     13,     30,     17,     23,     14),
    "Neymotin2014": (   1.4,      5,   10.3,    4.9,    4.9,      4,    4.3,    6.8,    1.9),
    "Presnyak2015": (3.3879,    nan, 3.4348, 1.8596, 26.196, 6.5379, 3.8824, 3.7182, 1.9295),
}

# mRNAs per cell and minute: the mean of the replicates of Pelechano and Perez-Ortin, Yeast 27:413 (2010).
TRANSCRIPTION = {
    #                     CLN3      CLN2      CLB5      CLB2      SWI4      NDD1      SWI5      HCM1      YOX1
    "Pelechano2010": (0.098815, 0.083406, 0.031261,  0.12959, 0.048816, 0.071787, 0.050665,  0.12181,  0.10434),
}

# Proteins per mRNA and second: Arava et al. (2003), from ribosome densities at 10 amino acids a second.
TRANSLATION = {
    #                 CLN3      CLN2      CLB5      CLB2      SWI4      NDD1      SWI5      HCM1      YOX1
    "Arava2003": (0.032864, 0.095815, 0.014976, 0.026871, 0.033498, 0.011104,  0.10945, 0.010868, 0.049665),
}
# fmt: on
