import os

LIBRKNNRT_PATH = os.environ["LIBRKNNRT"]
