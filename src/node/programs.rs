//! The programs that a stock image lacks.
