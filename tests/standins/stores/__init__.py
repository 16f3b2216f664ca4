"""State stores: each a real server or emulator, behind a front that logs requests and has a stand-in's switches."""

from .azure import AzureBlob
from .front import Store
from .gcs import Gcs
from .identity import Identity
from .s3 import S3
from .swift import Swift

__all__ = ["S3", "AzureBlob", "Gcs", "Identity", "Store", "Swift"]
