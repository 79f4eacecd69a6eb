<?xml version="1.0" encoding="UTF-8"?>
<!-- Every queue keeps ActiveMQ's default policies, since those are what the source must be safe under. -->
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:mq="http://activemq.apache.org/schema/core"
       xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xsi:schemaLocation="
         http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
         http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">

  <!-- This fills in the ports and a password from system properties. -->
  <bean class="org.springframework.beans.factory.config.PropertyPlaceholderConfigurer"/>

  <mq:broker brokerName="test" dataDirectory="data" useJmx="false">
    <mq:plugins>
      <mq:simpleAuthenticationPlugin>
        <mq:users>
          <mq:authenticationUser username="test" password="test" groups="all"/>
          <mq:authenticationUser username="worker" password="${worker.password}" groups="all"/>
          <mq:authenticationUser username="reader" password="test" groups="readers"/>
        </mq:users>
      </mq:simpleAuthenticationPlugin>
      <mq:authorizationPlugin>
        <mq:map>
          <mq:authorizationMap>
            <mq:authorizationEntries>
              <mq:authorizationEntry queue=">" read="all,readers" write="all" admin="all"/>
              <mq:authorizationEntry topic="ActiveMQ.Advisory.>" read="all,readers" write="all,readers" admin="all,readers"/>
            </mq:authorizationEntries>
          </mq:authorizationMap>
        </mq:map>
      </mq:authorizationPlugin>
    </mq:plugins>
    <mq:transportConnectors>
      <mq:transportConnector uri="tcp://127.0.0.1:${port.openwire}"/>
      <mq:transportConnector uri="ssl://127.0.0.1:${port.openwire.tls}"/>
      <mq:transportConnector uri="stomp+ssl://127.0.0.1:${port.stomp.tls}"/>
      <!-- The last one to listen, so the broker is ready once it does. -->
      <mq:transportConnector uri="stomp://127.0.0.1:${port.stomp}"/>
    </mq:transportConnectors>
  </mq:broker>
</beans>
