// Arguments: the admin's URL, the app, the port and the token.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	xxl "github.com/xxl-job/xxl-job-executor-go"
)

// The library keeps no logs. Each run here writes one line.
var logs sync.Map

func echo(_ context.Context, run *xxl.RunReq) string {
	return fmt.Sprintf("%s %d/%d", run.ExecutorParams, run.BroadcastIndex, run.BroadcastTotal)
}

func fail(_ context.Context, run *xxl.RunReq) string {
	logs.Store(run.LogID, "about to fail\n")
	panic("out of stock")
}

func nap(ctx context.Context, run *xxl.RunReq) string {
	logs.Store(run.LogID, "napping\n")
	length, _ := time.ParseDuration(run.ExecutorParams + "ms")
	select {
	case <-time.After(length):
		return "slept " + run.ExecutorParams
	case <-ctx.Done():
		return "woken"
	}
}

func readLog(request *xxl.LogReq) *xxl.LogRes {
	page := xxl.LogResContent{FromLineNum: request.FromLineNum}
	if line, found := logs.Load(request.LogID); found {
		page.LogContent = line.(string)
		page.ToLineNum = strings.Count(page.LogContent, "\n")
	}
	return &xxl.LogRes{Code: xxl.SuccessCode, Content: page}
}

func main() {
	admin, app, port, token := os.Args[1], os.Args[2], os.Args[3], os.Args[4]
	// The library's own server would listen on every interface.
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	if err != nil {
		log.Fatal(err)
	}
	executor := xxl.NewExecutor(
		xxl.ServerAddr(admin),
		xxl.RegistryKey(app),
		xxl.ExecutorIp("127.0.0.1"),
		xxl.ExecutorPort(port),
		xxl.AccessToken(token),
	)
	executor.Init()
	executor.LogHandler(readLog)
	executor.RegTask("echo", echo)
	executor.RegTask("fail", fail)
	executor.RegTask("nap", nap)
	http.HandleFunc("/run", executor.RunTask)
	http.HandleFunc("/kill", executor.KillTask)
	http.HandleFunc("/log", executor.TaskLog)
	http.HandleFunc("/beat", executor.Beat)
	http.HandleFunc("/idleBeat", executor.IdleBeat)
	log.Fatal(http.Serve(listener, nil))
}
