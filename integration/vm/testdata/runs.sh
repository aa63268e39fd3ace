# The test runs of the machine; init.sh defines `run`. Settings go before it:
#   SANDBOX_RUNTIME=NAME run host TestLimitMemory

run host 'TestIsolation.*' 'TestLimit(CPU|Memory|Swap|Pids|WorkSize)' TestLimitThatCannotBeEnforcedRefusesSessions \
	'TestSweep.*' TestCloseLeavesNothing 'TestDelegation.*' TestFieldOutOfMemoryIsNamed \
	TestAdvisoryUnreadSocketsAreBounded

for place in service container; do
	run $place 'TestIsolation(ReadOnlyRoot|Namespaces)' 'TestLimit(CPU|Memory|Swap|Pids)' TestSweepAfterSIGKILL
done
LOOMBOX_TEST_SLOWDOWN=3 run host TestFieldFullProcessTable
