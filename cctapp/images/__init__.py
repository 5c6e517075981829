"""From a photo as people save it, in any format or bit depth, to upright sRGB pixels."""
