/* Has a marker of its own and, with -DPROBE, one in a probe for its host's tracepoint. */
#include <tr/mark.h>

#ifdef PROBE
TR_TRACEPOINT_DECLARE(step, (int value), (value));

TR_PROBE(on_step, (int value))
{
	tr_mark_tp(step, on_step, t, probe, "%d", value);
}
#endif

void plugin_hit(int value);

void plugin_hit(int value)
{
	tr_mark(t, plugin, "%d", value);
}
