/* Has a marker of the same name as one in app.c. */
#include <sys/sdt.h>

void library_step(int round)
{
	STAP_PROBE1(app, step, -(long)round);
}
