<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>lock</groupId>
    <artifactId>redisson-driver</artifactId>
    <version>0</version>
    <relativePath>../../tests/redisson/parent-pom.xml</relativePath>
  </parent>
  <artifactId>bench</artifactId>

  <build>
    <directory>${project.basedir}/../target/java</directory>
  </build>
</project>
