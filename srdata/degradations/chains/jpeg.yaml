# JPEG artefacts of unknown strength. The resize does nothing at scale 1.
- resize: {factor: 1, of: lr}
- jpeg: {quality: [10, 90]}
