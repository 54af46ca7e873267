from ..commands import start

start(__package__)
