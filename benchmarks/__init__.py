"""Each module times whole processes beside their peers, and checks that the outputs agree."""
