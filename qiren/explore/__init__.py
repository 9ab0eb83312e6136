"""The page of `qiren explore`, which is built on the public interface."""
