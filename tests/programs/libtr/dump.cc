// dump TRACE [DIRECTORY]: all that libtr gives, as lines of JSON. It is C++ to show that that
// works.
#include <iomanip>
#include <iostream>
#include <tr/trace.h>

using std::cout;
using std::quoted;

static void put_value(const tr_value &value)
{
	if (value.type == TR_VALUE_SIGNED)
		cout << value.as.i;
	else if (value.type == TR_VALUE_UNSIGNED)
		cout << value.as.u;
	else if (value.type == TR_VALUE_REAL)
		cout << value.as.real;
	else if (value.as.string)
		cout << quoted(value.as.string);
	else
		cout << "null";
}

static int put_event(void *, const tr_event *event)
{
	cout << "[" << event->time_ns << "," << event->tid << "," << quoted(event->comm) << ","
	     << quoted(event->name) << "," << event->kind << "," << event->weight << ","
	     << quoted(event->text) << ",[";
	for (size_t i = 0; tr_event_value(event, i); i++) {
		cout << (i ? "," : "");
		put_value(*tr_event_value(event, i));
	}
	cout << "],[";
	for (size_t i = 0; const tr_frame *frame = tr_event_frame(event, i); i++)
		cout << (i ? ",[" : "[") << quoted(frame->function) << "," << frame->address << ","
		     << frame->line << "," << frame->flags << "]";
	cout << "]]\n";
	return 0;
}

int main(int, char **argv)
{
	const char *search[] = { argv[2], nullptr };
	tr_reader_options options = {};
	tr_error error;

	options.size = sizeof(options);
	options.search = search;
	options.flags = getenv("DUMP_INTERPRETER") ? TR_READ_INTERPRETER : 0;
	options.warning = [](void *, const char *text) { std::cerr << "heard: " << text << "\n"; };
	tr_reader *reader = tr_reader_open(argv[1], &options, &error);
	int result = reader ? tr_reader_walk(reader, put_event, nullptr, &error) : -1;

	if (result) {
		std::cerr << "failed: " << error.text << "\n";
	} else {
		const tr_summary *all = tr_reader_summary(reader);

		cout << "[" << all->samples << "," << all->marks << "," << all->lost << ","
		     << all->cut_stacks << "," << all->complete << "]\n";
	}
	tr_reader_close(reader);
	return result != 0;
}
