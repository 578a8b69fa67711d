libapp_a_SOURCES = \
	app/ab_run.c app/ab_run.h \
	app/live_session.c app/live_session.h
