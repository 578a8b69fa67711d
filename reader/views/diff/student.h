/* Student's t distribution. With infinitely many degrees of freedom it is the normal one. */
#pragma once

/* The chance of a value further from zero than `t`, on either side. */
double student_tails(double t, double freedom);
/* The `t` for which that chance is 5%. */
double student_95(double freedom);
/* The normal distribution's `t` for any chance. */
double normal_beyond(double chance);
