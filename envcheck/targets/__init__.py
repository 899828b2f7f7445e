"""What facts can be gathered from. `schemes` opens a target, and `base` says what each offers."""
