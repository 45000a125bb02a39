// SPDX-License-Identifier: MIT OR Apache-2.0

// An HTTP server and client that use RDMA where they can, with no library.
//
//	go run upgrade.go serve 192.0.2.1 8080
//	go run upgrade.go get 192.0.2.1 8080
package main

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"syscall"
)

const tcpULP = 31

// upgrade is the Control function of a dialer or a listener.
func upgrade(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) {
		// Without the module this fails, and the socket stays on TCP.
		_ = syscall.SetsockoptString(int(fd), syscall.IPPROTO_TCP, tcpULP, "rdmafd")
	})
}

// transport says what carries an accepted connection. One that came over TCP has a plain socket,
// whose protocol has an empty name.
func transport(connection net.Conn) string {
	name := "TCP"
	if socket, err := connection.(*net.TCPConn).SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) {
			if start, _ := syscall.GetsockoptInt(int(fd), syscall.IPPROTO_TCP, tcpULP); start != 0 {
				name = "RDMA"
			}
		})
	}
	return name
}

type transportKey struct{}

func serve(address string) error {
	config := net.ListenConfig{Control: upgrade}
	// Go listens with Multipath TCP if it may, and only a TCP socket can be upgraded.
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	server := http.Server{
		ConnContext: func(parent context.Context, connection net.Conn) context.Context {
			return context.WithValue(parent, transportKey{}, transport(connection))
		},
		Handler: http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
			io.WriteString(response, "hello over "+request.Context().Value(transportKey{}).(string)+"\n")
		}),
	}
	return server.Serve(listener)
}

func get(address string) error {
	dialer := net.Dialer{Control: upgrade}
	client := http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}
	response, err := client.Get("http://" + address)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}

func main() {
	commands := map[string]func(string) error{"serve": serve, "get": get}
	if len(os.Args) != 4 || commands[os.Args[1]] == nil {
		log.Fatal("usage: upgrade serve|get HOST PORT")
	}
	if err := commands[os.Args[1]](net.JoinHostPort(os.Args[2], os.Args[3])); err != nil {
		log.Fatal(err)
	}
}
