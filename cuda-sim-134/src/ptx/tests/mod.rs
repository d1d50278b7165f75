//! Tests of the parser and the interpreter, on PTX written for them.
