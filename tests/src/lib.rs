//! Real servers, processes and network faults for the tests.
