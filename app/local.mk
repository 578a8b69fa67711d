libapp_a_SOURCES = \
	app/ab_run.c app/ab_run.h \
	app/live_session.c app/live_session.h \
	app/perf_data.c app/perf_data.h \
	app/recording.c app/recording.h
