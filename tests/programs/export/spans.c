/* Spans that nest, cross and never end, with a marker and a counter. */
#include <tr/mark.h>

int main(void)
{
	tr_span_begin(job, outer, "id %d", 7);
	tr_span_begin(job, inner);
	tr_mark_named("who", job, note, "by %s", "\"ann\"\xff");
	tr_counter(job, depth, -3);
	tr_span_end(job, inner);
	tr_span_begin(job, crossing);
	tr_span_end(job, outer);
	tr_span_end(job, crossing);
	tr_span_begin(job, endless);
	return 0;
}
