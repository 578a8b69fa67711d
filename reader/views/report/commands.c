#include "reader/views/report/view.h"

bool view_write_commands(const struct report_view *view, const struct rows *rows, struct error *err)
{
	return view && rows && err;
}
