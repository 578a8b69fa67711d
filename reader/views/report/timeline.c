#include "reader/views/report/view.h"

bool view_write_chains(const struct report_view *view, struct error *err)
{
	return view && err;
}

bool view_write_critical_path(const struct report_view *view, struct error *err)
{
	return view && err;
}
