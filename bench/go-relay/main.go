// A plain io.Copy relay. It stands in for the load balancer that is built into RKE2 and k3s.
//
//	go-relay LISTEN BACKEND
package main

import (
	"io"
	"log"
	"net"
	"os"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: go-relay LISTEN BACKEND")
	}
	listener, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	for {
		client, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go relay(client, os.Args[2])
	}
}

func relay(client net.Conn, address string) {
	defer client.Close()
	backend, err := net.Dial("tcp", address)
	if err != nil {
		log.Print(err)
		return
	}
	defer backend.Close()
	done := make(chan struct{})
	go func() {
		forward(backend, client)
		close(done)
	}()
	forward(client, backend)
	<-done
}

// Between two TCP connections, io.Copy uses splice(2).
func forward(to, from net.Conn) {
	if _, err := io.Copy(to, from); err != nil {
		to.Close()
		from.Close()
		return
	}
	to.(*net.TCPConn).CloseWrite()
}
