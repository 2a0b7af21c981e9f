/** How an agent and the launcher that started it speak to each other. Every later release must keep to this. */

/** EX_TEMPFAIL: a service manager starts the agent again, whether it restarts always or on failure. */
export const RESTART_STATUS = 75;
/** The agent wants another start, under other settings or as another release. */
export const RELAUNCH_STATUS = 76;
/** Set for a delivered release, to its archive's hash. It then launches nothing, and ends when its stdin does. */
export const LAUNCHED_VARIABLE = 'HEXLING_LAUNCHED';
